"""The workers' half. All the ranks of a block call these functions together."""
