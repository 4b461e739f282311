"""A trained model as a graph that runs without Stepwell and without its source."""
