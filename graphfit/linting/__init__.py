"""The work behind `lint`: a simulation as plain data, with cures named and the project's policy applied."""
