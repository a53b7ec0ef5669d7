"""One module per stage. Each builds a `PipelineTask` from the settings and inputs it needs."""
