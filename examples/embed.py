"""Embeds sentences with MiniLM, and prints how like the first each of the others is.

pip install huggingface_hub tokenizers
python examples/embed.py "A cat sits on the mat." "A kitten rests on a rug." "Taxes are due."
"""

import sys

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import kiln

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(sentences: list[str]) -> kiln.Tensor:
    """A vector of length 1 for each: the mean of its tokens' vectors."""
    model = kiln.load_onnx(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    encoded = tokenizer.encode_batch(sentences)
    mask = kiln.Tensor([sentence.attention_mask for sentence in encoded])
    tokens = model(
        input_ids=[sentence.ids for sentence in encoded],
        token_type_ids=[sentence.type_ids for sentence in encoded],
        attention_mask=mask,
    )["last_hidden_state"]
    sums = kiln.einsum("st,std->sd", mask.astype(kiln.float32), tokens)
    return sums * kiln.rsqrt((sums * sums).sum(axis=1, keepdims=True))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    vectors = embed(sys.argv[1:])
    for likeness, sentence in zip((vectors[1:] @ vectors[0]).numpy(), sys.argv[2:], strict=True):
        print(f"{likeness:6.3f}  {sentence}")
