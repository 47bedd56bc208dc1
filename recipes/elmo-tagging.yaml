description: A small biLM from WikiText-2 under chunking, entity, part-of-speech and sentiment models, beside the same without it.
data:
  general: Salesforce/wikitext:wikitext-2-v1@train
  general-test: Salesforce/wikitext:wikitext-2-v1@test
  chunks: conll2000/train.txt
  chunks-test: conll2000/test.txt
  entities: wnut17/train.conll
  entities-validation: wnut17/validation.conll
  entities-test: wnut17/test.conll
  reviews: cornell-movie-review-data/rotten_tomatoes@train
  reviews-validation: cornell-movie-review-data/rotten_tomatoes@validation
  reviews-test: cornell-movie-review-data/rotten_tomatoes@test
steps:
  bilm: {command: pretrain, model: elmo, text: general, test: general-test, set: {num_train_epochs: 2}}
  entities: &entities
    command: train
    model: bilm
    task: tagging
    train: entities
    validation: entities-validation
    test: entities-test
    # A plain head, so that only the biLM reads a word's spelling.
    set: &plain {tagger_crf: false, tag_constraints: false, tagger_spelling_size: 0}
  chunking: &chunking
    command: train
    model: bilm
    task: tagging
    train: chunks
    labels: 894
    test: chunks-test
    set: &first {<<: *plain, take_first: true}
  # Two baselines: the same model with a random biLM that it may train, and with words alone.
  chunking-scratch: {<<: *chunking, model: elmo}
  chunking-without: {<<: *chunking, set: {<<: *first, mix_inputs: false}}
  chunking-zero-start: {<<: *chunking, set: {<<: *first, warm_start: false}}
  entities-scratch: {<<: *entities, model: elmo}
  entities-without: {<<: *entities, set: {<<: *plain, mix_inputs: false}}
  # These two are for the layer weights, which each model's card lists.
  parts-of-speech: {<<: *chunking, label_column: "2"}
  sentiment: {command: train, model: bilm, train: reviews, validation: reviews-validation, test: reviews-test}
