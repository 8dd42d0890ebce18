"""From what users hold, such as Pipelines and labelled frames, to what is inspected."""
