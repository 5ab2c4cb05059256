package pgstore_test

import (
	"testing"

	"github.com/flightsession/flightsession/internal/testkit/storefaults"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

func TestLoadFromAManager(t *testing.T) {
	t.Parallel()
	store := open(t, testserver.Postgres(t).URL)
	t.Run("concurrent sets", func(t *testing.T) { storefaults.ConcurrentSets(t, store) })
	t.Run("idle resources", func(t *testing.T) { storefaults.IdleResources(t, store, nil) })
}
