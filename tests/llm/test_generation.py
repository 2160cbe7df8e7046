"""Chunks, the reuse of the cache, stopping, sampling, and what is compiled when."""

import collections
import concurrent.futures
import json

import numpy as np
import pytest

import kiln
from small_llms import expected_logits, greedy, random_ids, random_model, save

CONTEXT = 100


@pytest.fixture(scope="module")
def model():
    return random_model("llama3")


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save(model, tmp_path_factory.mktemp("llama3"), "llama3")


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def ours(request, folder):
    if request.param not in kiln.devices():
        pytest.skip("no GPU")
    return kiln.load_llm(folder, request.param, CONTEXT)


def finished(generation):
    collections.deque(generation, 0)
    return generation


def test_no_length_or_position_compiles_anything(ours, model):
    finished(ours.generate([1], 1))
    kiln.reset_counters()
    for length in 1, 2, 15, 16, 17, 33, 63, 64, 65, 81, CONTEXT - 3:
        prompt = random_ids(length, seed=length)
        assert finished(ours.generate(prompt, 3)).ids == greedy(model, prompt, 3)
    assert kiln.counters().compiles == 0


def test_steps_copy_nothing_but_the_tokens(ours):
    next(generation := ours.generate(random_ids(5), 41))
    kiln.reset_counters()
    assert len(finished(generation).ids) == 41
    assert kiln.counters().bytes_copied <= 40 * 128
    assert kiln.counters().bytes_allocated < ours.cache_bytes * 40 / 8


def test_the_cache_is_reused_between_turns(ours, model):
    first = random_ids(30, seed=1)
    reply = finished(ours.generate(first, 5)).ids
    for prompt, reused in [
        (first, 30),
        ([*first, *reply, 7, 8], 34),
        ([*first[:12], 9, 9], 12),
        (first[:12], 11),
        (first[1:], 0),
    ]:
        generation = finished(ours.generate(prompt, 5))
        assert generation.ids == greedy(model, prompt, 5)
        assert generation.report[:3] == (len(prompt), reused, 5)


def test_generations_may_be_interleaved(ours, model):
    prompts = [random_ids(9, seed) for seed in range(4)]
    expected = [greedy(model, prompt, 6) for prompt in prompts]
    generations = [ours.generate(prompt, 6) for prompt in prompts]
    assert len(list(zip(*generations, strict=True))) == 6
    assert [generation.ids for generation in generations] == expected
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: finished(ours.generate(p, 6)).ids, prompts)) == expected


def test_pieces_are_whole_characters_and_add_up(ours):
    generation = ours.generate("窑", 60)
    pieces = list(generation)
    assert "".join(pieces) == ours.decode(generation.ids)
    assert "" in pieces and generation.stop == "tokens"


def test_the_context_is_a_limit(ours):
    generation = finished(ours.generate(random_ids(CONTEXT - 2), None))
    assert (len(generation.ids), generation.stop) == (2, "context")
    for length, message in (CONTEXT, "which fill"), (CONTEXT + 1, "more than"):
        with pytest.raises(kiln.LimitError, match=f"{length} tokens, {message} the context of 100"):
            ours.generate(random_ids(length))
    assert list(ours.generate([1], 0)) == []


def test_an_end_token_stops_the_text(model, tmp_path):
    expected = greedy(model, [5, 6], 3)
    folder = save(model, tmp_path, "llama3")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, expected[2]]}))
    ours = kiln.load_llm(folder, "interp", 16)
    generation = ours.generate([5, 6])
    assert "".join(generation) == ours.decode(expected[:2])
    assert (generation.ids, generation.stop) == (expected, "end")


def kept_probabilities(logits, temperature, top_k=None, top_p=None):
    shares = np.exp((logits - logits.max()) / temperature).astype(np.float64)
    order = np.argsort(-shares)
    shares[order[top_k or len(order) :]] = 0
    before = np.cumsum(shares[order]) - shares[order]
    shares[order[before >= (top_p or 2) * shares.sum()]] = 0
    return shares / shares.sum()


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.4},
        {"temperature": 50, "top_k": 5},
        {"temperature": 0.7, "top_k": 30, "top_p": 0.6},
        {"temperature": 1, "top_p": 0.2},
    ],
)
def test_draws_follow_the_distribution(ours, model, settings):
    prompt, count = random_ids(4), 2000
    expected = kept_probabilities(expected_logits(model, prompt)[-1], **settings) * count
    drawn = [finished(ours.generate(prompt, 1, seed=i, **settings)).ids[0] for i in range(count)]
    found = np.bincount(drawn, minlength=len(expected))
    assert not found[expected == 0].any()
    assert (np.abs(found - expected) <= 4.5 * np.sqrt(expected) + 2).all()


def test_a_seed_gives_its_text(ours):
    def text(**options):
        return finished(ours.generate([3], 30, 1, **options)).ids

    assert text(seed=2**64 - 1) == text(seed=-1) != text(seed=2**32 - 1) != text(seed=1)
    assert len(set(text(seed=0))) > 20
    assert text(top_k=1) == finished(ours.generate([3], 30)).ids
    kiln.seed(1)
    first, second = text(), text()
    kiln.seed(1)
    assert text() == first != second


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        ([], {}, kiln.ArgumentError, "prompt is empty"),
        ([600], {}, kiln.IndexingError, "no token 600 in a vocabulary of 600"),
        ([[1]], {}, kiln.DTypeError, "flat sequence"),
        ([1.0], {}, kiln.DTypeError, "flat sequence"),
        ([1], {"temperature": -1}, kiln.ArgumentError, "temperature must be at least 0"),
        ([1], {"temperature": float("nan")}, kiln.ArgumentError, "temperature must be"),
        ([1], {"top_p": 0}, kiln.ArgumentError, "top_p must be above 0"),
        ([1], {"top_k": -2}, kiln.ArgumentError, "top_k must be at least 0"),
        ([1], {"max_tokens": -1}, kiln.ArgumentError, "max_tokens must be at least 0"),
    ],
)
def test_bad_arguments(folder, prompt, options, error, message):
    with pytest.raises(error, match=message):
        kiln.load_llm(folder, "interp").generate(prompt, **options)


def test_a_model_without_a_tokeniser_takes_only_ids(model, tmp_path):
    with pytest.raises(kiln.UnavailableError, match="no tokeniser"):
        kiln.load_llm(save(model, tmp_path), "interp").generate("a")
