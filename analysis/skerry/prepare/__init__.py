"""skerry-prepare: downloads data sets, and turns text into token shards."""
