"""Run summaries, cost estimates, scores, reports and model cards."""
