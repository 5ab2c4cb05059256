package main

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A login trades a password for a bearer token, and an ageing token for a new one.
type login struct {
	passwords map[string]string // by user; with none, anyone may call
	lifetime  time.Duration
	key       string
}

// newLogin takes a list such as "ada:secret bob:other".
func newLogin(users string, lifetime time.Duration) *login {
	l := &login{map[string]string{}, lifetime, rand.Text()}
	for _, pair := range strings.Fields(users) {
		user, password, _ := strings.Cut(pair, ":")
		l.passwords[user] = password
	}
	return l
}

// principal names the caller. A session belongs to that name, and so outlives each token.
func (l *login) principal(ctx context.Context) (user string, err error) {
	var expires int64
	switch scheme, proof, _ := strings.Cut(strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ""), " "); scheme {
	case "Basic":
		pair, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(proof, "="))
		user, _, _ = strings.Cut(string(pair), ":")
		if password, known := l.passwords[user]; !known || !hmac.Equal([]byte(user+":"+password), pair) {
			return "", errors.New("the user name or password is wrong")
		}
	default:
		_, _ = fmt.Sscanf(proof, "%x.%d.", &user, &expires) // If it fails, so does the comparison.
		if !hmac.Equal([]byte(proof), []byte(l.token(user, expires))) || time.Now().UnixMilli() >= expires {
			return "", errors.New("the bearer token is missing, wrong or expired; log in with a user name and password")
		}
	}
	if time.Until(time.UnixMilli(expires)) < l.lifetime/2 {
		err = grpc.SetHeader(ctx, metadata.Pairs("authorization", "Bearer "+l.token(user, time.Now().Add(l.lifetime).UnixMilli())))
	}
	return user, err
}

func (l *login) token(user string, expires int64) string {
	claim, mac := fmt.Sprintf("%x.%d.", user, expires), hmac.New(sha256.New, []byte(l.key))
	mac.Write([]byte(claim))
	return fmt.Sprintf("%s%x", claim, mac.Sum(nil))
}
