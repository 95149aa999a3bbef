"""Hand-written Gibbs samplers."""
