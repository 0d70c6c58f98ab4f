"""The names by which programs written for the first release run the proxy in process."""
