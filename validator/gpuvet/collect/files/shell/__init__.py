"""Works out what a sh or bash script would start, by reading it. Nothing is ever run."""
