"""Where iterative engines begin: a file for each model."""
