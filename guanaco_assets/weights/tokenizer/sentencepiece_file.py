"""Parses tokenizer.model. SentencePiece's own message classes need a newer protobuf than Dagster allows."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.message import DecodeError

BPE = 2
# The fields of SentencePiece's ModelProto that matter here. GGUF numbers its `TokenType` as `kind` is.
_SCHEMA = """
name: "sentencepiece"
message_type {
  name: "Model"
  field { name: "pieces" number: 1 type_name: "Piece" label: LABEL_REPEATED }
  field { name: "trainer" number: 2 type_name: "Trainer" }
  field { name: "normalizer" number: 3 type_name: "Normalizer" }
}
message_type {
  name: "Piece"
  field { name: "text" number: 1 type: TYPE_STRING }
  field { name: "score" number: 2 type: TYPE_FLOAT }
  field { name: "kind" number: 3 type: TYPE_INT32 default_value: "1" }
}
message_type {
  name: "Trainer"
  field { name: "model_type" number: 3 type: TYPE_INT32 }
  field { name: "byte_fallback" number: 35 type: TYPE_BOOL }
  field { name: "bos_id" number: 41 type: TYPE_INT32 default_value: "1" }
}
message_type {
  name: "Normalizer"
  field { name: "precompiled_charsmap" number: 2 type: TYPE_BYTES }
  field { name: "add_dummy_prefix" number: 3 type: TYPE_BOOL default_value: "true" }
  field { name: "remove_extra_whitespaces" number: 4 type: TYPE_BOOL default_value: "true" }
}
"""


def parse_model(content: bytes) -> Any:
    """Parses a tokenizer.model file, and raises ValueError if it is none."""
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    try:
        return message_factory.GetMessages([schema])["Model"].FromString(content)
    except DecodeError as error:
        raise ValueError(error) from None
