"""Questions, answers and labelled examples."""
