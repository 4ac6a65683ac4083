"""The parts of the one-file page that `report.html` puts together."""
