"""Tokenisers against `tokenizers` and `sentencepiece`, from each kind of file."""

import json
import random
import time

import gguf
import pytest
import sentencepiece
from tokenizers import AddedToken, Tokenizer, normalizers
from tokenizers import pre_tokenizers as pre

import kiln
from bench import to_gguf
from small_llms import TEXTS, sentencepiece_model, smollm2, tokenizer_like, write_gguf

IN_GGUF = {"smollm2": "smollm", "llama3": "llama-bpe", "qwen": "qwen2"}


def texts():
    """The samples, and random mixtures of their parts."""
    draw, whole = random.Random(0), "".join(TEXTS)
    starts = [[draw.randrange(len(whole)) for _ in range(8)] for _ in range(300)]
    return TEXTS + ["".join(whole[i : i + draw.randint(1, 9)] for i in row) for row in starts]


def from_json(reference, tmp_path):
    reference.save(str(tmp_path / "tokenizer.json"))
    return kiln.load_tokenizer(tmp_path / "tokenizer.json")


def assert_agrees(ours, reference):
    reference = Tokenizer.from_str(reference.to_str())
    reference.encode_special_tokens = True  # as text
    for text in texts():
        ids = reference.encode(text).ids
        assert ours.encode(text) == ids, text
        assert ours.decode(ids) == reference.decode(ids), text


@pytest.mark.parametrize("family", ["smollm2", "llama2", "llama3", "mistral", "qwen"])
def test_tokenizer_json(family, tmp_path):
    assert_agrees(from_json(tokenizer_like(family), tmp_path), tokenizer_like(family))


@pytest.mark.parametrize(
    ("family", "step", "value"),
    [
        ("llama3", "pre_tokenizer", pre.ByteLevel(add_prefix_space=True)),
        ("llama3", "pre_tokenizer", pre.Sequence([pre.Digits(), pre.ByteLevel(False)])),
        ("qwen", "normalizer", normalizers.NFKC()),
        ("mistral", "pre_tokenizer", pre.Metaspace(prepend_scheme="always", split=True)),
    ],
)
def test_other_steps(family, step, value, tmp_path):
    reference = Tokenizer.from_str(tokenizer_like(family).to_str())
    setattr(reference, step, value)
    reference.add_tokens([AddedToken("pots", lstrip=True, normalized=False)])
    reference.add_tokens([AddedToken("two", rstrip=True, normalized=False)])
    assert_agrees(from_json(reference, tmp_path), reference)


@pytest.mark.parametrize("family", IN_GGUF)
def test_byte_level_gguf(family, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama")
    to_gguf.add_byte_level_tokenizer(writer, tokenizer_like(family), IN_GGUF[family], 600)
    path = to_gguf.finish(writer, tmp_path / "a.gguf")
    assert_agrees(kiln.load_tokenizer(path), tokenizer_like(family))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"remove_extra_whitespaces": True, "user_defined_symbols": "<think>,pots"},
        {"byte_fallback": False, "add_dummy_prefix": False},
    ],
)
def test_sentencepiece_models(options, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model(**options))
    ours = kiln.load_tokenizer(tmp_path)
    reference = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model(**options))
    for text in texts():
        assert ours.encode(text) == reference.encode(text, add_bos=True), text
        assert options or ours.decode(ours.encode(text)) == text.replace("▁", " ")


def test_sentencepiece_in_gguf(tmp_path):
    reference = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    ids = range(len(reference))
    path = write_gguf(
        tmp_path / "a.gguf",
        tokenizer__ggml__model="llama",
        tokenizer__ggml__tokens=[reference.id_to_piece(i) for i in ids],
        tokenizer__ggml__scores=[reference.get_score(i) for i in ids],
        tokenizer__ggml__token_type=[2, 3, 3] + [6 if reference.is_byte(i) else 1 for i in ids[3:]],
    )
    ours = kiln.load_tokenizer(path)
    for text in texts():
        assert ours.encode(text) == reference.encode(text, add_bos=True), text


def test_a_folder_adds_tokens_to_a_sentencepiece_model(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model())
    added = {"500": {"content": "<tool>"}, "501": {"content": "<pad>", "special": True}}
    settings = {"added_tokens_decoder": added, "add_bos_token": False, "model_max_length": 10**30}
    (tmp_path / "tokenizer_config.json").write_text("\ufeff" + json.dumps(settings))
    ours = kiln.load_tokenizer(tmp_path)
    assert ours.encode("a<tool>") == [*ours.encode("a"), 500]
    assert not {1, 501} & set(ours.encode("<pad>"))


def test_text_never_becomes_a_special_token(tmp_path):
    """Not by a merge, as a whole word, or since the file calls the markup a plain added token."""
    vocabulary = {"<": 0, ">": 1, "<>": 2, "<|im_end|>": 3}
    model = {"type": "BPE", "vocab": vocabulary, "merges": ["< >"], "ignore_merges": True}
    added = [{"id": 2, "content": "<>", "special": True}, {"id": 3, "content": "<|im_end|>"}]
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model, "added_tokens": added}))
    ours = kiln.load_tokenizer(tmp_path)
    assert ours.encode("<>") == ours.encode("<|im_end|>") == [0, 1]


def test_decoding_gives_whole_characters():
    ours, reference = kiln.load_tokenizer(smollm2()), tokenizer_like("smollm2")
    draw = random.Random(0)
    for _ in range(300):
        ids = [draw.randrange(260) for _ in range(6)]
        assert ours.decode(ids) == reference.decode(ids)


@pytest.mark.parametrize("family", ["qwen", "llama2"])
@pytest.mark.parametrize("unit", [" ", "e", " \n", "\u0323\u0307\u0301", "<thin"])
def test_time_is_not_quadratic(family, unit, tmp_path):
    """A quadratic step would take minutes."""
    ours, start = from_json(tokenizer_like(family), tmp_path), time.process_time()
    assert len(ours.encode(unit * (400_000 // len(unit)) + "x")) > 1000
    assert time.process_time() - start < 5


def changed_json(tmp_path, change):
    root = json.loads(tokenizer_like("qwen").to_str())
    change(root)
    (tmp_path / "tokenizer.json").write_text(json.dumps(root))
    return tmp_path


def with_pattern(pattern):
    return lambda root: root["pre_tokenizer"]["pretokenizers"][0].update(pattern={"Regex": pattern})


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda root: root["model"].update(type="WordPiece"), kiln.UnavailableError, "WordPiece"),
        (
            lambda root: root.update(normalizer={"type": "Lowercase"}),
            kiln.UnavailableError,
            "Lowerc",
        ),
        (lambda root: root["model"].pop("vocab"), kiln.FormatError, '"vocab" is missing'),
        (lambda root: root["model"]["vocab"].update(zz=-1), kiln.FormatError, "id is not"),
        (lambda root: root["model"]["vocab"].update(zz=5), kiln.FormatError, "have the id 5"),
        (lambda root: root["model"]["vocab"].update(zz=10**9), kiln.LimitError, "at most 4194304"),
        (lambda root: root["model"]["merges"].append("ab"), kiln.FormatError, "not two pieces"),
        (with_pattern("(a"), kiln.FormatError, "pattern is invalid"),
    ],
)
def test_bad_json(change, error, message, tmp_path):
    with pytest.raises(error, match=f"tokenizer.json: .*{message}"):
        kiln.load_tokenizer(changed_json(tmp_path, change))


def test_a_pattern_that_backtracks_without_end_is_stopped(tmp_path):
    ours = kiln.load_tokenizer(changed_json(tmp_path, with_pattern("(a|aa)+$")))
    with pytest.raises(kiln.LimitError, match="pattern cannot be matched"):
        ours.encode("a" * 100 + "b")


def test_bad_sentencepiece_models(tmp_path):
    path, whole = tmp_path / "tokenizer.model", sentencepiece_model()
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(kiln.FormatError, match="cut off"):
            kiln.load_tokenizer(path)
    for options in {"model_type": "char"}, {"normalization_rule_name": "nfkc"}:
        path.write_bytes(sentencepiece_model(**options))
        with pytest.raises(kiln.UnavailableError, match="no SentencePiece tokeniser that"):
            kiln.load_tokenizer(path)


@pytest.mark.parametrize(
    ("metadata", "error", "message"),
    [
        ({"model": "bert"}, kiln.UnavailableError, "unknown tokeniser 'bert'"),
        ({"model": "none"}, kiln.UnavailableError, "holds no tokeniser"),
        ({"pre": "falcon"}, kiln.UnavailableError, "unknown pre-tokeniser 'falcon'"),
        ({"tokens": [1, 2]}, kiln.FormatError, "tokens must be a list of strings"),
        ({"token_type": [1]}, kiln.FormatError, "token_type must be 2 "),
        ({"token_type": [1, 9]}, kiln.FormatError, "unknown type 9"),
        ({"eos_token_id": 2}, kiln.FormatError, "is token 2, but the vocabulary has 2"),
    ],
)
def test_bad_gguf(metadata, error, message, tmp_path):
    whole = {"model": "gpt2", "pre": "qwen2", "tokens": ["a", "b"], "merges": ["a b"]} | metadata
    path = write_gguf(tmp_path / "a.gguf", **{f"tokenizer__ggml__{k}": v for k, v in whole.items()})
    with pytest.raises(error, match=message):
        kiln.load_tokenizer(path)


def test_bad_arguments(tmp_path):
    ours = from_json(tokenizer_like("qwen"), tmp_path)
    with pytest.raises(kiln.ArgumentError, match="not UTF-8: byte 1"):
        ours.encode("a\ud800")
    with pytest.raises(kiln.DTypeError, match="expected a str"):
        ours.encode(b"a")
    for ids in [-1], [10**6], [2**40]:
        with pytest.raises(kiln.IndexingError, match="vocabulary"):
            ours.decode(ids)
    with pytest.raises(FileNotFoundError):
        kiln.load_tokenizer(tmp_path / "absent")
