package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"strings"
)

// exitUnavailable is how install-peer.sh says that a peer cannot be had.
const exitUnavailable = 3

// tool returns the path of something that install-peer.sh installed.
func tool(path string) string { return filepath.Join(".tools", path) }

// install installs what the cells need, and returns the reason for each thing
// that cannot be had.
func install(ctx context.Context, cells []cell) (missing map[string]string, err error) {
	missing = map[string]string{}
	tried := map[string]bool{}
	for _, c := range cells {
		for _, name := range c.needs {
			if tried[name] {
				continue
			}
			tried[name] = true
			log.Print("installing ", name)
			out, err := exec.CommandContext(ctx, "integration/install-peer.sh", name).CombinedOutput()
			text := strings.TrimSpace(string(out))
			if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && exit.ExitCode() == exitUnavailable {
				log.Print(text)
				reason := text[strings.LastIndexByte(text, '\n')+1:]
				missing[name] = name + ": " + reason
			} else if err != nil {
				return nil, fmt.Errorf("installing %s: %w\n%s", name, err, text)
			}
		}
	}
	return missing, nil
}
