package clientcheck_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A flawedJar is a correct jar, apart from the one flaw that it is given. It
// shares no code with the library's. It takes a stream's cookies as they come.
type flawedJar struct {
	flaw    string
	cookies []*http.Cookie
}

func (j *flawedJar) attach(ctx context.Context, method string) context.Context {
	if j.flaw == "sends nothing" || j.flaw == "sends nothing on DoPut" && strings.HasSuffix(method, "/DoPut") {
		return ctx
	}
	var pairs []string
	for _, c := range j.cookies {
		pairs = append(pairs, c.Name+"="+c.Value)
	}
	if len(pairs) == 0 {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "cookie", strings.Join(pairs, "; "))
}

func (j *flawedJar) take(method string, header, trailer metadata.MD, failed bool) {
	switch {
	case j.flaw == "reads only headers", j.flaw == "reads only the headers of unary calls" && strings.HasSuffix(method, "/GetFlightInfo"):
		trailer = nil
	case j.flaw == "reads only trailers":
		header = nil
	case j.flaw == "ignores failed calls" && failed, j.flaw == "reads nothing on DoPut" && strings.HasSuffix(method, "/DoPut"):
		return
	}
	lines := slices.Concat(header["set-cookie"], trailer["set-cookie"])
	if j.flaw == "forgets what a response does not repeat" && len(lines) > 0 {
		j.cookies = nil
	}
	if j.flaw == "lets the first line win" {
		slices.Reverse(lines)
	}
	for _, line := range lines {
		if c, err := http.ParseSetCookie(line); err == nil {
			j.put(c, failed)
		}
	}
}

func (j *flawedJar) put(c *http.Cookie, failed bool) {
	byAge, byDate := c.MaxAge < 0, !c.Expires.IsZero() && c.Expires.Before(time.Now())
	switch j.flaw {
	case "ignores deletions":
		if byAge || byDate {
			return
		}
	case "ignores deletions on errors":
		if byAge && failed {
			return
		}
	case "deletes only empty values":
		byAge = byAge && c.Value == ""
	case "knows only Max-Age=0":
		byAge = strings.Contains(c.Raw, "Max-Age=0")
	case "ignores Expires":
		byDate = false
	case "cannot read dashes in dates":
		byDate = byDate && !strings.Contains(c.RawExpires, "-")
	case "takes any Expires for a deletion":
		byDate = !c.Expires.IsZero()
	case "cuts values at =":
		c.Value, _, _ = strings.Cut(c.Value, "=")
	case "keeps one cookie":
		j.cookies = nil
	case "drops all on a deletion":
		if byAge || byDate {
			j.cookies = nil
		}
	}
	if j.flaw != "keeps old values" || byAge || byDate {
		j.drop(c.Name)
	}
	if !byAge && !byDate {
		j.cookies = append(j.cookies, c)
	}
}

func (j *flawedJar) drop(names ...string) {
	j.cookies = slices.DeleteFunc(j.cookies, func(c *http.Cookie) bool { return slices.Contains(names, c.Name) })
}

func (j *flawedJar) closed() {
	if j.flaw != "keeps a closed session" && j.flaw != "ignores deletions" {
		j.drop("arrow_flight_session", "arrow_flight_session_id")
	}
}

func (j *flawedJar) unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	var header, trailer metadata.MD
	err := invoke(j.attach(ctx, method), method, request, reply, conn, append(opts, grpc.Header(&header), grpc.Trailer(&trailer))...)
	j.take(method, header, trailer, err != nil)
	return err
}

func (j *flawedJar) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(j.attach(ctx, method), desc, conn, method, opts...)
	return &flawedStream{stream, j, method}, err
}

type flawedStream struct {
	grpc.ClientStream
	jar    *flawedJar
	method string
}

func (s *flawedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	header, _ := s.Header()
	var trailer metadata.MD
	if err != nil {
		trailer = s.Trailer()
	}
	s.jar.take(s.method, header, trailer, err != nil && !errors.Is(err, io.EOF))
	return err
}
