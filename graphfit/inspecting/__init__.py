"""Read what runtimes leave behind: logs, profiles and traces."""
