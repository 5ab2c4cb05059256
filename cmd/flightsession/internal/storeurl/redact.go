package storeurl

import (
	"errors"
	"net/url"
	"slices"
	"strings"
)

// parts cuts a URL up without judging it. net/url would refuse PostgreSQL's
// lists of hosts, and its errors quote the input.
type parts struct{ userinfo, hosts, path, query string }

func split(rawURL string) (p parts) {
	_, rest, _ := strings.Cut(rawURL, "://")
	rest, p.query, _ = strings.Cut(rest, "?")
	p.hosts, p.path, _ = strings.Cut(rest, "/")
	if userinfo, hosts, ok := strings.Cut(p.hosts, "@"); ok {
		p.userinfo, p.hosts = userinfo, hosts
	}
	return p
}

// checkUnambiguous refuses a URL in which part of a password could be taken
// for a host, a database or a parameter, since errors name those.
func checkUnambiguous(rawURL string) error {
	const hint = "; percent-encode punctuation in the user name and password"
	p := split(rawURL)
	if strings.Contains(p.hosts+p.path+p.query, "@") {
		return errors.New(`it has an "@" that does not end USER:PASSWORD` + hint)
	}
	if strings.Contains(rawURL, "#") {
		return errors.New(`it has a "#"` + hint)
	}
	if _, err := url.PathUnescape(rawURL); err != nil {
		return errors.New(`it has a "%" without two hexadecimal digits` + hint)
	}
	if strings.ContainsAny(p.hosts+p.path, "=&") {
		return errors.New(`its parameters do not start with "?"`)
	}
	for host := range strings.SplitSeq(p.hosts, ",") {
		_, port, _ := strings.Cut(host[strings.LastIndex(host, "]")+1:], ":")
		if len(port) > 5 || strings.Trim(port, "0123456789") != "" {
			return errors.New(`its port is not a number from 1 to 65535, or "@HOST" is missing`)
		}
	}
	for parameter := range strings.SplitSeq(p.query, "&") {
		name, value, ok := strings.Cut(parameter, "=")
		if parameter != "" && !ok || !isPassword(name) && strings.Contains(strings.ToLower(value), "password=") {
			return errors.New(`its parameters are not NAME=VALUE joined by "&"` + hint)
		}
	}
	return nil
}

func isPassword(parameter string) bool {
	name, _ := url.PathUnescape(parameter)
	return strings.Contains(strings.ToLower(name), "password")
}

// at says where an unambiguous URL points.
func at(rawURL string) string {
	if hosts := split(rawURL).hosts; hosts != "" {
		return " at " + hosts
	}
	return ""
}

// redact removes the passwords of rawURL from what a driver or a server said.
// An old Redis, for one, repeats the arguments of a command that it lacks.
func redact(message, rawURL string) string {
	p := split(rawURL)
	_, password, _ := strings.Cut(p.userinfo, ":")
	secrets := []string{password}
	for parameter := range strings.SplitSeq(p.query, "&") {
		if name, value, _ := strings.Cut(parameter, "="); isPassword(name) {
			secrets = append(secrets, value)
		}
	}
	for _, secret := range secrets {
		decoded, _ := url.PathUnescape(secret)
		spaced, _ := url.QueryUnescape(secret)
		secrets = append(secrets, decoded, spaced)
	}
	// The longest goes first, in case it contains another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "xxxxx")
		}
	}
	return message
}
