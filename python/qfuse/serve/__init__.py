"""`qfuse serve`: OpenAI's HTTP API, over an engine that batches the requests' sequences."""
