package pgstore

import "strings"

// statements holds the SQL of one store, with its table's name filled in.
type statements struct {
	setUp, probe, check        string
	load, loadBatch            string
	create, update, delete     string
	listAll, listOwned         string
	createWithin, updateWithin string
	lockAll, lockOwner         string
	count, cleanUp             string
}

func newStatements(table string) statements {
	fill := strings.NewReplacer("{records}", table, "{now}", "statement_timestamp()").Replace
	within := func(write string) string { return fill(strings.Replace(withinSQL, "{write}", write, 1)) }
	return statements{
		setUp:        fill(strings.Replace(setUpSQL, "{schema}", schemaSQL, 1)),
		probe:        fill(probeSQL),
		check:        fill(checkSQL),
		load:         fill(loadSQL("key = $1")),
		loadBatch:    fill(loadSQL("key = ANY ($1::text[])")),
		create:       fill(createSQL("true")),
		update:       fill(updateSQL("true")),
		delete:       fill(deleteSQL),
		listAll:      fill(listAllSQL),
		listOwned:    fill(listOwnedSQL),
		createWithin: within(createSQL(admittedSQL)),
		updateWithin: within(updateSQL(admittedSQL)),
		lockAll:      fill(lockAllSQL),
		lockOwner:    fill(lockOwnerSQL),
		count:        fill(countSQL),
		cleanUp:      fill(cleanUpSQL),
	}
}
