package testserver

import "strings"

// A Store is a running database that needs a password. What it has
// acknowledged survives Kill, though it never waits for the disk.
type Store struct {
	// URL leads to the first node, and includes Password.
	URL      string
	Password string
	Nodes    []*Process
	// Replicas follow the nodes. The methods that act on every node leave them alone.
	Replicas []*Process
}

// Via returns URL with addr, a proxy's, in place of the first node's address.
func (s *Store) Via(addr string) string { return strings.Replace(s.URL, s.Nodes[0].Addr, addr, 1) }

// Kill crashes every node.
func (s *Store) Kill() { s.each((*Process).Kill) }

// Start starts the nodes that are down, and waits until the store serves.
func (s *Store) Start() {
	s.each((*Process).Start)
	if len(s.Nodes) > 1 {
		s.awaitCluster()
	}
}

// Stall freezes every node.
func (s *Store) Stall() { s.each((*Process).Stall) }

// Resume undoes Stall.
func (s *Store) Resume() { s.each((*Process).Resume) }

func (s *Store) each(f func(*Process)) {
	for _, node := range s.Nodes {
		f(node)
	}
}
