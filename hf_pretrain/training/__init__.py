"""Methods, their stages and settings, the run folder, the time budget, callbacks and corpora."""
