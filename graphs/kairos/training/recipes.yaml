# A shipped name is a row of these parts, such as grpo-qwen2.5-7b-MAS-DS-DR-LConf.

methods:
  sft:
    too_long: drop
    sft:
      <<: &schedule
        num_train_epochs: 1
        lr_scheduler_type: cosine
        warmup_steps: 0.1  # below 1, a share of the steps
        max_grad_norm: 1.0
      learning_rate: 2.0e-5
      per_device_train_batch_size: 4
      max_length: 1024
      packing: true
  grpo:
    grpo:
      <<: *schedule
      learning_rate: 3.0e-6
      per_device_train_batch_size: 8
      gradient_accumulation_steps: 8
      max_completion_length: 2048
      num_generations: 8
      num_iterations: 4
      temperature: 0.9
      top_p: 1.0
      top_k: 50
      disable_dropout: true
      beta: 0.04
      epsilon: 0.2
      epsilon_high: 0.28
      loss_type: dr_grpo
      use_bias_correction_kl: false  # the paper's penalty is not weighted by the ratio
      mask_truncated_completions: true
    evaluation: {max_tokens: 2048}

# What stands under `grpo` here applies to GRPO recipes only.
models:
  qwen2.5-3b:
    model: Qwen/Qwen2.5-3B-Instruct
    grpo: &small {per_device_train_batch_size: 16, gradient_accumulation_steps: 4}
  qwen2.5-7b: {model: Qwen/Qwen2.5-7B-Instruct}
  qwen2.5-14b: {model: Qwen/Qwen2.5-14B-Instruct}
  llama3.2-3b: {model: meta-llama/Llama-3.2-3B-Instruct, grpo: *small}
  llama3.1-8b: {model: meta-llama/Llama-3.1-8B-Instruct}
  smollm2-360m:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    grpo: {<<: *small, max_completion_length: 256}

parts:
  - {MAS: {context: MAS}, nonMAS: {context: nonMAS}}
  - {NS: {system: NS}, DS: {system: DS}}
  - {OR: {reward: OR}, DR: {reward: DR, embedder: sentence-transformers/all-MiniLM-L6-v2}}
  - {LConf: {filter: LConf}, LCorr: {filter: LCorr}}

# A model this small never writes the tags unless it is taught to, and GRPO would see only zeros.
tiny:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  system: NS
  beliefs: gold
  peers: 2
  rounds: 1
  lora: true
  sft:
    max_steps: 24
    per_device_train_batch_size: 1
    per_device_eval_batch_size: 1
    learning_rate: 1.0e-3
    warmup_steps: 2
    activation_checkpointing: false
    save_steps: 8
  grpo:
    max_steps: 6
    per_device_train_batch_size: 4
    num_generations: 4
    max_completion_length: 48
    learning_rate: 5.0e-5
    temperature: 0.9
    top_k: 50
    beta: 0.04
    loss_type: dr_grpo
    mask_truncated_completions: true
    activation_checkpointing: false
    save_steps: 2
  evaluation: {samples: 3, peers: 2, rounds: 1, max_tokens: 48}
