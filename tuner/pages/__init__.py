"""An analysis in words and pictures: the summary's sentences, the figures, the report and the dashboard's notes."""
