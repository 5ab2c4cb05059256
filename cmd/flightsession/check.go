package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/flightsession/flightsession/integration"
)

// These keep secrets off the command line, where other users can see them.
const (
	checkPasswordVariable = "FLIGHTSESSION_PASSWORD"
	checkTokenVariable    = "FLIGHTSESSION_TOKEN"
)

type checkFlags struct {
	config           integration.Config
	user, format     string
	headers, options []string
	tls              checkTLSFlags
}

type checkTLSFlags struct {
	ca, cert, key, serverName string
	skipVerify                bool
}

// reportHelp describes the report of both check and check-client.
const reportHelp = `A JSON report has "url" or "program"; the totals "passed", "failed", "skipped" and,
unless it is zero, "warned"; "error" if there is no verdict; and "results". Each
result has "name", "status", "needed_by", "expects", "breaks" and perhaps "detail".
In JUnit XML, a warning passes with its text in system-err, and the lack of a
verdict is an error in the case "verdict". No report holds a cookie or a password.`

func newCheckCommand() *cobra.Command {
	var f checkFlags
	cmd := &cobra.Command{
		Use:   "check URL",
		Short: "Test the sessions of any Flight SQL server",
		Long: `Check tests a server's sessions against the Flight specification and the habits
of real clients. It touches only sessions that it starts, and exits non-zero if
a check fails or there is no verdict. A warning does not change the exit status.

URL is grpc://HOST:PORT, grpc+tls://HOST:PORT or grpc+unix:///PATH. A bearer
token is read from $` + checkTokenVariable + `. If that token is itself the session,
the checks cannot start sessions of their own, so use --user.

The checks run no SQL. They set options whose names start with app.check_, and try
the name or value lol_invalid. For a server that declares its options, give two
with --option, each with two values as the server reports them. One value of each
must differ from its default.

` + reportHelp,
		Example: `  flightsession check grpc://127.0.0.1:31337
  flightsession check grpc+tls://db.example.com:443 --user reader \
      --option catalog=sales --option catalog=archive --format junit`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.format, "format", "table", "table, json or junit")
	flags.StringVar(&f.user, "user", "", "log in as `NAME[:PASSWORD]`; the password defaults to $"+checkPasswordVariable)
	flags.StringArrayVar(&f.headers, "header", nil, "send `NAME:VALUE` with every call (repeatable)")
	flags.StringArrayVar(&f.options, "option", nil, "allow setting `NAME[:TYPE]=VALUE`; TYPE is string, bool, int, double or list (repeatable)")
	flags.StringVar(&f.config.OptionPrefix, "option-prefix", "", "allow setting any option under `PREFIX` (with no --option, app.check_)")
	flags.BoolVar(&f.config.Malformed, "malformed", false, "also send malformed cookies, which crash some servers")
	flags.StringSliceVar(&f.config.Skip, "skip", nil, "leave out these `CHECKS`")
	flags.DurationVar(&f.config.Timeout, "timeout", 10*time.Second, "limit for each call")
	flags.StringVar(&f.tls.ca, "tls-ca", "", "trust the certificates in this PEM `FILE`, not the system's")
	flags.StringVar(&f.tls.cert, "tls-cert", "", "PEM `FILE` with a client certificate")
	flags.StringVar(&f.tls.key, "tls-key", "", "PEM `FILE` with its key")
	flags.StringVar(&f.tls.serverName, "tls-server-name", "", "expect this `NAME` in the server's certificate")
	flags.BoolVar(&f.tls.skipVerify, "tls-skip-verify", false, "accept any server certificate")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func (f *checkFlags) run(cmd *cobra.Command, location string) error {
	write, err := reportWriter(f.format)
	if err != nil {
		return err
	}
	if err := errors.Join(f.readCredentials(), f.readOptions()); err != nil {
		return err
	}
	conn, err := f.tls.dial(location)
	if err != nil {
		return err
	}
	defer conn.Close()
	f.config.Warnings = true
	results, err := integration.Check(cmd.Context(), conn, f.config)
	report := newReport(results, err)
	report.URL = location
	return errors.Join(write(report, cmd.OutOrStdout()), report.verdict())
}

func (f *checkFlags) readCredentials() error {
	var given bool
	f.config.Username, f.config.Password, given = strings.Cut(f.user, ":")
	if f.user != "" && !given {
		f.config.Password = os.Getenv(checkPasswordVariable)
	}
	headers := f.headers
	if token := os.Getenv(checkTokenVariable); token != "" && f.user == "" {
		headers = append(headers, "authorization: Bearer "+token)
	}
	f.config.Header = metadata.MD{}
	valid := regexp.MustCompile(`^([\w.-]+): *([ -~]*)$`)
	for _, header := range headers {
		match := valid.FindStringSubmatch(strings.TrimSpace(header))
		if match == nil {
			// The text is not repeated: it may be a secret.
			return errors.New("--header takes NAME:VALUE, and a header or token is printable ASCII")
		}
		f.config.Header.Append(match[1], match[2])
	}
	return nil
}

func (f *checkFlags) readOptions() error {
	parsers := map[string]func(string) (any, error){
		"string": func(s string) (any, error) { return s, nil },
		"bool":   func(s string) (any, error) { return strconv.ParseBool(s) },
		"int":    func(s string) (any, error) { return strconv.ParseInt(s, 10, 64) },
		"double": func(s string) (any, error) { return strconv.ParseFloat(s, 64) },
		"list":   func(s string) (any, error) { return strings.Split(s, ","), nil },
	}
	f.config.Options = map[string][]any{}
	for _, option := range f.options {
		left, text, hasValue := strings.Cut(option, "=")
		name, kind, _ := strings.Cut(left, ":")
		parse := parsers[cmp.Or(kind, "string")]
		if !hasValue || name == "" || parse == nil {
			return fmt.Errorf("--option %q: want NAME[:TYPE]=VALUE, where TYPE is string, bool, int, double or list", left)
		}
		value, err := parse(text)
		if err != nil {
			return fmt.Errorf("--option %q: the value is not of type %s", name, kind)
		}
		f.config.Options[name] = append(f.config.Options[name], value)
	}
	return nil
}

// dial never repeats location in an error, since it may hold a password.
func (f checkTLSFlags) dial(location string) (*grpc.ClientConn, error) {
	const forms = "grpc://HOST:PORT, grpc+tls://HOST:PORT or grpc+unix:///PATH"
	u, err := url.Parse(location)
	if err != nil {
		return nil, errors.New("the URL must be " + forms)
	}
	if u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the URL takes no credentials or parameters: use --user or --header")
	}
	target, creds := "dns:///"+u.Host, insecure.NewCredentials()
	hostAndPort := u.Hostname() != "" && u.Port() != "" && strings.Trim(u.Path, "/") == ""
	switch {
	case u.Scheme == "grpc+tls" && hostAndPort:
		config, err := f.config()
		if err != nil {
			return nil, err
		}
		return grpc.NewClient(target, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	case (u.Scheme == "grpc" || u.Scheme == "grpc+tcp") && hostAndPort:
	case u.Scheme == "grpc+unix" && u.Host == "" && u.Path != "":
		target = "unix://" + u.EscapedPath()
	default:
		return nil, errors.New("the URL must be " + forms)
	}
	if f != (checkTLSFlags{}) {
		return nil, errors.New("the --tls flags need a grpc+tls:// URL")
	}
	return grpc.NewClient(target, grpc.WithTransportCredentials(creds))
}

func (f checkTLSFlags) config() (*tls.Config, error) {
	config := &tls.Config{ServerName: f.serverName, InsecureSkipVerify: f.skipVerify}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %q holds no PEM certificate", f.ca)
		}
	}
	if f.cert != "" {
		cert, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}
