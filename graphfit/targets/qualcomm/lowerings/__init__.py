"""What the QNN provider takes as a group, or judges by its neighbours."""
