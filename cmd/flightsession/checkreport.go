package main

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"strings"

	"github.com/flightsession/flightsession/integration"
)

// A checkReport is the outcome of check, which sets URL, or of check-client,
// which sets Program.
type checkReport struct {
	URL     string `json:"url,omitempty"`
	Program string `json:"program,omitempty"`
	Passed  int    `json:"passed"`
	Failed  int    `json:"failed"`
	Skipped int    `json:"skipped"`
	Warned  int    `json:"warned,omitempty"`
	// Error says why there is no verdict. It is empty if there is one.
	Error   string               `json:"error,omitempty"`
	Results []integration.Result `json:"results"`

	noVerdict error
}

func newReport(results []integration.Result, noVerdict error) checkReport {
	count := map[integration.Status]int{}
	for _, r := range results {
		count[r.Status]++
	}
	report := checkReport{
		Passed: count[integration.Pass], Failed: count[integration.Fail], Skipped: count[integration.Skip], Warned: count[integration.Warn],
		Results:   append([]integration.Result{}, results...), // JSON must have a list, even an empty one.
		noVerdict: noVerdict,
	}
	if noVerdict != nil {
		text := strings.ReplaceAll(noVerdict.Error(), "\n", "; ")
		report.Error = strings.ToUpper(text[:1]) + text[1:]
	}
	return report
}

// verdict returns the error with which the command ends.
func (report checkReport) verdict() error {
	switch {
	case report.noVerdict != nil:
		return fmt.Errorf("no verdict: %w", report.noVerdict)
	case report.Failed > 0:
		return fmt.Errorf("%d of %d checks failed", report.Failed, len(report.Results))
	}
	return nil
}

// reportWriter returns the function that writes a report in the format of --format.
func reportWriter(format string) (func(checkReport, io.Writer) error, error) {
	switch format {
	case "table":
		return checkReport.writeTable, nil
	case "json":
		return checkReport.writeJSON, nil
	case "junit":
		return checkReport.writeJUnit, nil
	}
	return nil, fmt.Errorf("--format is table, json or junit, not %q", format)
}

func (report checkReport) writeTable(w io.Writer) error {
	var b strings.Builder
	row := func(status, name, neededBy, breaks string) {
		if report.Program != "" {
			fmt.Fprintf(&b, "%-6s  %-22s  %s\n", status, name, neededBy)
		} else {
			fmt.Fprintf(&b, "%-6s  %-22s  %-9s  %s\n", status, name, neededBy, breaks)
		}
	}
	const indent = "          "
	if len(report.Results) > 0 {
		row("RESULT", "CHECK", "NEEDED BY", "WHO BREAKS WITHOUT IT")
		for _, r := range report.Results {
			row(string(r.Status), r.Name, r.NeededBy, r.Breaks)
			switch r.Status {
			case integration.Fail, integration.Warn:
				fmt.Fprintf(&b, "%sexpected: %s\n%[1]sbut: %[3]s\n", indent, r.Expects, r.Detail)
				if report.Program != "" {
					fmt.Fprintf(&b, "%sso: %s\n", indent, r.Breaks)
				}
			default:
				if r.Detail != "" {
					fmt.Fprintf(&b, "%s%s\n", indent, r.Detail)
				}
			}
		}
		fmt.Fprintf(&b, "\n%d passed, %d failed, %d skipped", report.Passed, report.Failed, report.Skipped)
		if report.Warned > 0 {
			fmt.Fprintf(&b, ", %d warned", report.Warned)
		}
		b.WriteByte('\n')
	}
	if report.Error != "" {
		fmt.Fprintf(&b, "No verdict. %s\n", report.Error)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

func (report checkReport) writeJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
	// JUnit has no warnings, so a warning is a case that passes and prints this.
	Warning string `xml:"system-err,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
}

func (report checkReport) writeJUnit(w io.Writer) error {
	suite := junitSuite{Name: "flightsession check " + report.URL, Failures: report.Failed, Skipped: report.Skipped}
	if report.Program != "" {
		suite.Name = "flightsession check-client " + report.Program
	}
	for _, r := range report.Results {
		c := junitCase{Name: r.Name, Class: "flightsession." + r.NeededBy, Output: r.Expects + ". Who breaks without it: " + r.Breaks + "."}
		if report.Program != "" {
			c.Class, c.Output = "flightsession.jar", r.Expects+". Needed by: "+r.NeededBy+". Without it, "+r.Breaks+"."
		}
		switch r.Status {
		case integration.Fail:
			c.Failure = &junitNote{r.Detail}
		case integration.Skip:
			c.Skipped = &junitNote{r.Detail}
		case integration.Warn:
			c.Warning = "warning: " + r.Detail
		}
		suite.Cases = append(suite.Cases, c)
	}
	if report.Error != "" {
		suite.Errors = 1
		suite.Cases = append(suite.Cases, junitCase{Name: "verdict", Class: "flightsession", Error: &junitNote{report.Error}})
	}
	suite.Tests = len(suite.Cases)
	text, err := xml.MarshalIndent(suite, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
