package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/clientcheck"
)

func newCheckClientCommand() *cobra.Command {
	var config clientcheck.Config
	var format string
	cmd := &cobra.Command{
		Use:   "check-client [flags] -- PROGRAM [ARG...]",
		Short: "Test the cookie jar of any Flight client",
		Long: `Check-client runs PROGRAM against servers on loopback that send cookies as real
servers and load balancers do. It exits non-zero if a check fails or there is no
verdict. A warning does not change the exit status.

PROGRAM is a driver: it reads commands on stdin, carries them out with the client
under test, and answers on stdout. examples/driver is one to start from, and
docs/interop.md describes the commands.

Each check sends "connect" with a grpc+tcp:// URI. If the driver refuses a second
one, PROGRAM is started again. The checks set only the string option app.check,
and every query returns one int64 column. A driver that crashes, or prints
anything but its answer, fails the check that was running. If it hangs, usually
because it has not flushed an answer, the remaining checks are skipped.

` + reportHelp,
		Example: `  flightsession check-client -- python3 my_driver.py
  flightsession check-client --format junit -- java -jar driver.jar`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the driver to test: flightsession check-client -- PROGRAM [ARG...]")
			}
			write, err := reportWriter(format)
			if err != nil {
				return err
			}
			config.Program = args
			report := newReport(clientcheck.Run(cmd.Context(), config))
			report.Program = args[0] // Its arguments may hold a secret.
			return errors.Join(write(report, cmd.OutOrStdout()), report.verdict())
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // All that follows PROGRAM is its own, even with no "--".
	flags.StringVar(&format, "format", "table", "table, json or junit")
	flags.StringSliceVar(&config.Skip, "skip", nil, "leave out these `CHECKS`")
	flags.DurationVar(&config.Timeout, "timeout", 20*time.Second, "limit for each answer; the first includes starting PROGRAM")
	return cmd
}
