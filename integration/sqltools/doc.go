// Package sqltools tests `flightsession serve` and the examples with the drivers
// that SQL tools use. Its tests install those drivers, so they need the build
// tag interop; `make interop` runs them.
package sqltools
