"""Predicts the loss of a large model from a ladder of small ones."""
