package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"time"
)

// A worker is a copy of this program that holds one library's sessions. In one
// process, each library would pay for collecting the other's heap.
type worker struct {
	cmd       *exec.Cmd
	in        io.WriteCloser
	out       *bufio.Reader
	heapBytes float64 // for each session
}

func startWorker(library string, stateless bool) *worker {
	w := &worker{cmd: exec.Command(must(os.Executable()), "-worker", library+"-"+modeName(stateless))}
	w.cmd.Stderr = os.Stderr
	if *profile != "" {
		w.cmd.Args = append(w.cmd.Args, "-cpuprofile", *profile+"."+w.cmd.Args[2])
	}
	w.in, w.out = must(w.cmd.StdinPipe()), bufio.NewReader(must(w.cmd.StdoutPipe()))
	check(w.cmd.Start())
	must(fmt.Fscanln(w.out, &w.heapBytes))
	return w
}

// trial returns a slice of "read" or "write" calls in the worker.
func (w *worker) trial(operation string) trial {
	return func() (operations int, took time.Duration) {
		must(fmt.Fprintln(w.in, operation))
		must(fmt.Fscanln(w.out, &operations, &took))
		return operations, took
	}
}

func (w *worker) stop() {
	check(w.in.Close())
	check(w.cmd.Wait())
}

// work is the worker's side.
func work(name string) {
	library, mode, _ := strings.Cut(name, "-")
	s := arrowSubject(mode == "stateless")
	if library == "ours" {
		s = ourSubject(mode == "stateless")
	}
	fmt.Println(s.populate(liveSessions).heapBytesPerEntry)
	trials := map[string]trial{"read": s.visits(s.read), "write": s.visits(s.write)}
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		operations, took := trials[requests.Text()].runFor(compareSlice)
		// This waits for any collection to end, so that it does not run into
		// the other worker's time. The wait is not counted.
		debug.SetGCPercent(debug.SetGCPercent(-1))
		fmt.Println(operations, int64(took))
	}
}

func compareServers(stateless bool) {
	ours, theirs := startWorker("ours", stateless), startWorker("arrow", stateless)
	defer ours.stop()
	defer theirs.stop()
	for _, operation := range []string{"read", "write"} {
		compare(modeName(stateless)+"-"+operation, ours.trial(operation), theirs.trial(operation))
	}
	if !stateless {
		ratio("heap", theirs.heapBytes/ours.heapBytes)
		report("heap-ours", ours.heapBytes, "B")
		report("heap-arrow", theirs.heapBytes, "B")
	}
}
