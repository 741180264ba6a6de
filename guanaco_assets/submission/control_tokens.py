"""The tokens that are known by their spelling to shape a chat."""

import re

TURN_MARKER = re.compile(
    r"<\|\w+\|>|<(?:start|end)_of_turn>|\[/?INST\]"
    r'|<\|\w+>|<\w+\|>|<\|"\|>'  # Gemma 4
    r"|<\uff5c(?:User|Assistant|System)\uff5c>"  # DeepSeek
)
# llama.cpp takes these for control tokens that end a reply, whatever the model's files say.
END_NAMES = (
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<|flush|>"),
    *("<|calls|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<EOT>", "[EOT]", "[EOS]", "<eos>", "<turn|>"),
    *("<|tool_response>", "<end_of_utterance>", "<\uff5cend\u2581of\u2581sentence\uff5c>", "[e~[", "<|ifm|im_end|>"),
)
# It ends a reply at these too, though no model need mean that: </s> is an ordinary token to Qwen and Gemma.
OTHER_END_NAMES = ("</s>", "_<EOT>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<PAD>", "[PAD]", "<reponame>")
