"""Joins collectors to rules, for the steps that the commands, the pods and the plugin share."""
