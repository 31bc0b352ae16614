"""Takes the alerts that an engine has stored to their receivers."""
