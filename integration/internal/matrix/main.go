// Command matrix runs real Flight clients and servers against flightsession,
// and prints one line for each cell. integration/interop.sh builds it and runs
// it in the root of the checkout.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// parallel is how many cells run at once. Many of them mostly wait.
const parallel = 3

var writeDocs = flag.Bool("write-docs", false, "regenerate the tables in "+docsPage+" and "+checkPage)

func main() {
	log.SetFlags(0)
	flag.Usage = func() {
		log.Print("usage: integration/interop.sh [--write-docs | PEER [MODE]]")
		flag.PrintDefaults()
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, flag.Args(), *writeDocs); err != nil {
		log.Fatal("matrix: ", err)
	}
}

func run(ctx context.Context, filter []string, write bool) error {
	cells := slices.DeleteFunc(allCells(), func(c cell) bool {
		return len(filter) > 2 || !slices.Equal(filter, []string{c.peer, c.mode}[:len(filter)])
	})
	switch {
	case write && len(filter) > 0:
		return errors.New("--write-docs needs the whole matrix")
	case len(cells) == 0:
		return fmt.Errorf("no cell matches %q; %s lists them", filter, docsPage)
	}
	missing, err := install(ctx, cells)
	if err != nil {
		return err
	}
	results := runCells(ctx, cells, missing)
	if err := ctx.Err(); err != nil {
		return err
	}
	if write {
		if err := writeTable(docsPage, results); err != nil {
			return err
		}
	}
	if err := verdict(results, os.Getenv("CI") == "true"); err != nil {
		return err
	}
	if len(filter) > 0 || len(missing) > 0 {
		return nil
	}
	return verifyTable(docsPage, results)
}

// runCells prints each result as soon as those before it are known.
func runCells(ctx context.Context, cells []cell, missing map[string]string) []result {
	done := make([]chan result, len(cells))
	for i := range done {
		done[i] = make(chan result, 1)
	}
	go func() {
		var group errgroup.Group
		group.SetLimit(parallel)
		for i, c := range cells {
			group.Go(func() error {
				done[i] <- c.evaluate(ctx, missing)
				return nil
			})
		}
	}()
	var results []result
	for _, ch := range done {
		r := <-ch
		fmt.Println(r)
		results = append(results, r)
	}
	return results
}

// verdict prints the totals. A cell that did not run is an error only in CI.
func verdict(results []result, ci bool) error {
	count := map[outcome]int{}
	for _, r := range results {
		count[r.outcome]++
	}
	fmt.Printf("%d passed, %d failed, %d skipped\n", count[pass], count[fail], count[notRun])
	switch {
	case count[fail] > 0:
		return errors.New("a cell failed")
	case count[notRun] > 0 && ci:
		return errors.New("every peer must run when CI=true")
	}
	return nil
}
