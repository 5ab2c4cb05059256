package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

const (
	docsPage   = "docs/interop.md"
	tableBegin = "<!-- table:begin -->\n"
	tableEnd   = "<!-- table:end -->"
)

// table lays results out with a row for each peer and a column for each mode.
func table(results []result) string {
	var peers, modes []string
	outcomes := map[[2]string]string{}
	for _, r := range results {
		if !slices.Contains(peers, r.peer) {
			peers = append(peers, r.peer)
		}
		if !slices.Contains(modes, r.mode) {
			modes = append(modes, r.mode)
		}
		outcomes[[2]string{r.peer, r.mode}] = string(r.outcome)
		if r.outcome == pass && r.reason != "" {
			outcomes[[2]string{r.peer, r.mode}] = r.reason
		}
	}
	var b strings.Builder
	fmt.Fprintf(&b, "| Peer | %s |\n|%s\n", strings.Join(modes, " | "), strings.Repeat("---|", len(modes)+1))
	for _, peer := range peers {
		fmt.Fprintf(&b, "| `%s` |", peer)
		for _, mode := range modes {
			fmt.Fprintf(&b, " %s |", outcomes[[2]string{peer, mode}])
		}
		b.WriteByte('\n')
	}
	return b.String()
}

// withTables returns a page as it is, and with the tables of these results.
func withTables(path string, results []result) (old, updated string, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(content), tableBegin)
	_, after, ok := strings.Cut(rest, tableEnd)
	if !ok {
		return "", "", fmt.Errorf("%s has no table markers", path)
	}
	var clients, pools, servers []result
	for _, r := range results {
		switch {
		case strings.HasSuffix(r.peer, "-server"):
			servers = append(servers, r)
		case slices.ContainsFunc(poolPeers, func(p poolPeer) bool { return p.name == r.peer }):
			pools = append(pools, r)
		default:
			clients = append(clients, r)
		}
	}
	tables := "\nTheir clients, our server:\n\n" + table(clients) + "\nPools and long-lived clients, our server:\n\n" + table(pools) +
		"\nOur client, their servers:\n\n" + table(servers) + "\n"
	return string(content), before + tableBegin + tables + tableEnd + after, nil
}

func writeTable(path string, results []result) error {
	_, updated, err := withTables(path, results)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(updated), 0o644)
}

func verifyTable(path string, results []result) error {
	old, updated, err := withTables(path, results)
	if err == nil && old != updated {
		return fmt.Errorf("the table in %s is out of date: run integration/interop.sh --write-docs", path)
	}
	return err
}
