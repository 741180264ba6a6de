# Chaiverse's sizes, the defaults of a role-play formatter, with every generation parameter and template spelt out.
model_repo: HuggingFaceTB/SmolLM2-360M-Instruct
model_name: smollm2-at-full-size
quantization: q8
generation_params:
  temperature: 1.0
  top_p: 1.0
  min_p: 0.0
  top_k: 40
  presence_penalty: 0.0
  frequency_penalty: 0.0
  repetition_penalty: 1.0
  stopping_words: ["\n"]
  max_input_tokens: 1024
  max_output_tokens: 64
  best_of: 8
formatter:
  memory_template: "<|im_start|>system\n{memory}<|im_end|>\n"
  prompt_template: "<|im_start|>user\n{prompt}<|im_end|>\n"
  bot_template: "<|im_start|>assistant\n{bot_name}: {message}<|im_end|>\n"
  user_template: "<|im_start|>user\n{user_name}: {message}<|im_end|>\n"
  response_template: "<|im_start|>assistant\n{bot_name}:"
  truncate_by_message: true
