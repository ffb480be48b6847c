"""An OpenAI-compatible endpoint for a model whose experts are behind a router."""
