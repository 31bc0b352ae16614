"""The agent that runs an app's jobs."""
