"""Shows what an engine commits: as a stream of events, as metrics, in the log and as traces."""
