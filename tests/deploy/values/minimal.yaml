image: {repository: registry.invalid/tagcache}
admin: {tokenSecret: {name: tagcache}}
config:
  upstream: {url: "http://api.invalid:3000"}
