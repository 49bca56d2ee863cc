package config

import "strings"

// checkReplies refuses a reply_topic that no other destination takes. It also refuses a cycle, in which webhooks would
// answer each other's replies for ever.
func (l *loader) checkReplies(c *Config) {
	for i := range c.Destinations {
		d := &c.Destinations[i]
		path := destinationPath(i) + ".reply_topic"
		if d.ReplyTopic != "" && (d.Kind == KindWebhook || d.Kind == KindDir) {
			l.checkProduced(c, path, d.ReplyTopic, d)
			cycle := c.replyCycle([]string{d.Name}, d, map[string]bool{})
			l.require(cycle == nil, path,
				"replies would go round in a cycle, through %s; narrow their topics", strings.Join(cycle, ", "))
		}
	}
}

// replyCycle looks for a loop of webhooks, in which each webhook receives the replies of the previous webhook. The
// argument "path" has the names of the webhooks visited so far, and "from" is the last of those webhooks. If its
// replies can lead back to the webhook path[0], replyCycle returns the names in that loop. Otherwise it returns nil.
func (c *Config) replyCycle(path []string, from *Destination, seen map[string]bool) []string {
	for i := range c.Destinations {
		switch next := &c.Destinations[i]; {
		case next == from || next.ReplyTopic == "" || !next.takes(from.ReplyTopic) || seen[next.Name]:
		case next.Name == path[0]:
			return path
		default:
			seen[next.Name] = true
			if cycle := c.replyCycle(append(path, next.Name), next, seen); cycle != nil {
				return cycle
			}
		}
	}
	return nil
}
