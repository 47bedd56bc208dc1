description: GPT-1 from its published weights on SST-2's whole sentences, with the paper's settings and two of its ablations.
data:
  train: SetFit/sst2@train
  validation: SetFit/sst2@validation
  test: SetFit/sst2@test
steps:
  converted: {command: convert, paths: openai-community/openai-gpt}
  tuned: &tuned
    command: train
    model: converted
    size: paper
    task: classification
    train: train
    validation: validation
    test: test
    seeds: [0, 1, 2]
  no-auxiliary-loss: {<<: *tuned, set: {lm_loss_weight: 0}}
  no-pre-training: {<<: *tuned, model: gpt}
