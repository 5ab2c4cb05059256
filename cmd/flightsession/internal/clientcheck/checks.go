package clientcheck

type check struct {
	name string
	// carriers are the commands whose responses carry the cookies under test.
	// The check runs once for each that the driver has, or just once if there are none.
	carriers []command
	needs    command // another command that the driver must have, if any
	// warns is set if a client can be used without this behaviour, so that
	// lacking it is only a warning.
	warns bool
	run   func(*trial) error // nil passes, a skipped skips, and any other error fails

	expects, neededBy, breaks string
}

// Nothing else can be judged if one of these fails.
const (
	protocolCheck = "protocol"
	sessionCheck  = "session-cookie"
)

var setOrQuery = []command{set, query}

const (
	runsOnDefaults = "queries run on the default options"
	staysLost      = "the client keeps sending a session that is gone"
)

// checks lists the checks in the order that they run.
var checks = []check{
	{name: protocolCheck, run: protocol,
		expects:  "Each command that the driver has calls the server, and prints the server's answer",
		neededBy: "every server", breaks: "the other checks cannot run"},
	{name: sessionCheck, carriers: setOrQuery, run: sessionCookie,
		expects:  "A cookie that came in both headers and trailers is sent back",
		neededBy: "every server with cookies", breaks: runsOnDefaults},
	{name: "every-call", run: everyCall,
		expects:  "Every kind of call carries the cookie",
		neededBy: "every server with cookies", breaks: "some calls run on the default options"},
	{name: "headers-only", carriers: setOrQuery, run: headersOnly,
		expects:  "A cookie that came only in the headers is sent back",
		neededBy: "Arrow C++, Arrow Java, load balancers", breaks: runsOnDefaults},
	{name: "trailers-only", carriers: setOrQuery, run: trailersOnly,
		expects:  "A cookie that came only in the trailers is sent back",
		neededBy: "arrow-go, above all when stateless", breaks: runsOnDefaults},
	{name: "changing-token", carriers: setOrQuery, run: changingToken,
		expects:  "A new value of a cookie replaces the old one",
		neededBy: "arrow-go stateless, flightsession stateless", breaks: "queries run on old options, or requests grow until they are refused"},
	{name: "long-token", carriers: setOrQuery, run: longToken,
		expects:  "A value of 3,800 bytes of base64 comes back unchanged",
		neededBy: "arrow-go stateless, flightsession stateless", breaks: "the server cannot read the session"},
	{name: "balancer-cookie", carriers: setOrQuery, run: balancerCookie,
		expects:  "A second cookie is kept beside the session's, also when the session's changes",
		neededBy: "load balancers, flightsession stateless", breaks: "calls reach a node that lacks the session"},
	{name: "lasting-cookie", carriers: setOrQuery, run: lastingCookie,
		expects:  "A cookie whose Max-Age or Expires lies in the future is kept",
		neededBy: "load balancers", breaks: "calls reach a node that lacks the session"},
	{name: "cookie-on-error", carriers: setOrQuery, run: cookieOnError,
		expects:  "A cookie that came with a failed call is sent back",
		neededBy: "flightsession, load balancers", breaks: "the client misses a change of its session"},
	{name: "cookie-on-update", carriers: []command{update}, warns: true, run: sessionCookie,
		expects:  "A cookie that came with the answer to an update is sent back",
		neededBy: "servers on which SQL changes the session", breaks: "a statement such as USE has no effect"},
	{name: "delete-max-age", carriers: setOrQuery, run: deleteByMaxAge,
		expects:  "Max-Age=0 deletes a cookie, whether or not its value is repeated",
		neededBy: "arrow-go, Arrow Java", breaks: staysLost},
	{name: "delete-negative-age", carriers: setOrQuery, warns: true, run: deleteByNegativeAge,
		expects:  "A negative Max-Age deletes a cookie",
		neededBy: "no known server, but RFC 6265 allows it", breaks: staysLost},
	{name: "delete-after-set", carriers: setOrQuery, run: deleteAfterSet,
		expects:  "A cookie that one response sets and then deletes is gone",
		neededBy: "flightsession", breaks: "the client keeps sending a placeholder"},
	{name: "delete-expires", carriers: setOrQuery, run: deleteByExpires,
		expects:  "An Expires in the past deletes that cookie and no other",
		neededBy: "load balancers", breaks: "the client stays tied to a node that it should leave"},
	{name: "delete-on-error", carriers: setOrQuery, run: deleteOnError,
		expects:  "A deletion that came with a failed call is honoured",
		neededBy: "flightsession", breaks: staysLost},
	{name: "close", needs: closeSession, run: closeWithDeletion,
		expects:  "After a close that deletes the cookie, the client does not send it",
		neededBy: "arrow-go, Arrow Java, flightsession", breaks: staysLost},
	{name: "close-no-deletion", needs: closeSession, run: closeWithoutDeletion,
		expects:  "After a close that deletes nothing, the client drops the session's cookie itself",
		neededBy: "Arrow C++", breaks: "every call after a close is refused"},
	{name: "location-cookie", needs: query, warns: true, run: locationCookie,
		expects:  "A read at another location carries the session's cookie",
		neededBy: "clusters whose tickets do not carry the session", breaks: "results are read on the default options"},
	{name: "location-current", carriers: setOrQuery, needs: query, run: locationCurrent,
		expects:  "A read at another location never carries an outdated token",
		neededBy: "stateless clusters", breaks: "results are read on old options"},
	{name: "location-separate", needs: query, run: locationSeparate,
		expects:  "A session that another location starts does not replace the first server's",
		neededBy: "clusters on arrow-go", breaks: "the session is lost after the first query"},
}
