import { method, service, value } from 'rdma-rpc'

export const Prices = service('Prices', {
  quote: method(value<{ item: string }>(), value<{ item: string; cents: number }>()),
})
