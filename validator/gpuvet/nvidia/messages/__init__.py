"""The one table of messages: what drivers, runtimes and programs print, and what each line can mean."""
