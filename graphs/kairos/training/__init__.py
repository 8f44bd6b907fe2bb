"""Training a model against peer pressure, by SFT and GRPO."""
