description: distilgpt2 on SST-2's whole sentences, with and without the auxiliary language-model loss.
data:
  train: SetFit/sst2@train
  validation: SetFit/sst2@validation
  test: SetFit/sst2@test
steps:
  converted: {command: convert, paths: distilbert/distilgpt2}
  tuned: &tuned
    command: train
    model: converted
    task: classification
    train: train
    validation: validation
    test: test
    set: {num_train_epochs: 2, freeze_embeddings: true}
  no-auxiliary-loss: {<<: *tuned, set: {num_train_epochs: 2, freeze_embeddings: true, lm_loss_weight: 0}}
