"""Values: resources, constraints, facts, actions, reasons and records. Field names here are stored formats."""
