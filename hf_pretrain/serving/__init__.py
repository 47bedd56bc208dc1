"""Running a trained model cheaply: in bulk, in int8, or exported and without torch."""
